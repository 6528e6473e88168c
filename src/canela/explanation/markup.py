"""Builds HTML as a tree, so that whatever the user or a model wrote can only ever be text."""

from xml.etree.ElementTree import Element

_GOLDEN_ANGLE = 137.5


def tag(name: str, *children: Element | str | None, **attributes: object) -> Element:
    """`name` may end in classes, as in "div.row.wide". An attribute's `_` stands for `-`."""
    name, *classes = name.split(".")
    named = {key.replace("_", "-"): str(x) for key, x in attributes.items() if x is not None}
    element = Element(name, {"class": " ".join(classes)} if classes else {}, **named)
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def colour(kernel: int) -> str:
    """The style that gives a kernel its hue, wherever it appears."""
    return f"--hue:{(215 + kernel * _GOLDEN_ANGLE) % 360:.0f}"


def badge(kernel: int) -> Element:
    return tag(
        "a.badge", str(kernel), href=f"#kernel{kernel}", data_kernel=kernel, style=colour(kernel)
    )
