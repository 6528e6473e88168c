"""Moves a batch normalisation into the weights of the convolution or Gemm that it follows."""

from collections import Counter
from dataclasses import replace

from onnx import AttributeProto

from canela.frontends.onnx.description import Attribute, Description, Step
from canela.frontends.onnx.operators.normalisation import FOLDING_DOMAIN


def fold_batch_norms(model: Description) -> Description:
    body = model.body
    uses = Counter([*body.outputs, *(name for step in body.steps for name in step.reads)])
    products = {
        step.outputs[0]: step
        for step in body.steps
        if step.qualified in ("Conv", "Gemm") and len(step.outputs) == 1 and len(step.inputs) > 1
    }
    steps, absorbed = [], set()
    for step in body.steps:
        product = products.get(step.inputs[0]) if _is_inference(step) else None
        if product and uses[step.inputs[0]] == 1 and product.inputs[1] in body.initialisers:
            absorbed.add(id(product))
            steps += _folded(product, step)
        else:
            steps.append(step)
    kept = tuple(step for step in steps if id(step) not in absorbed)
    return replace(model, body=replace(body, steps=kept))


def _is_inference(step: Step) -> bool:
    modes = {name: attribute.value for name, attribute in step.attributes.items()}
    plain = not modes.get("training_mode") and modes.get("spatial", 1)
    arity = len(step.inputs), len(step.outputs)
    return step.qualified == "BatchNormalization" and arity == (5, 1) and bool(plain)


def _folded(product: Step, norm: Step) -> list[Step]:
    x, weights, bias = (*product.inputs, "")[:3]
    transposed = product.attributes.get("transB")
    by_rows = product.operator == "Conv" or (transposed is not None and transposed.value)
    attributes = {"axis": Attribute(AttributeProto.INT, 0 if by_rows else 1)}
    attributes |= {name: a for name, a in norm.attributes.items() if name == "epsilon"}
    attributes |= {name: a for name, a in product.attributes.items() if name == "beta"}
    # The product's own output name is free now; no valid name holds a null character.
    new = product.outputs[0], f"{product.outputs[0]}\0bias"
    inputs = (weights, bias, *norm.inputs[1:])
    others = {name: a for name, a in product.attributes.items() if name != "beta"}
    return [
        Step(FOLDING_DOMAIN, "NormalisedWeights", norm.name, inputs, new, attributes),
        replace(product, inputs=(x, *new), outputs=norm.outputs, attributes=others),
    ]
