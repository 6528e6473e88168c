"""What a front end needs to take arrays that are already on a device, and to leave them there."""

from canela.targets.cuda.mirrors import Mirrors, active, is_mirror, is_on_device

__all__ = ["Mirrors", "active", "is_mirror", "is_on_device"]
