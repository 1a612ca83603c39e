"""`gonogo.studies.parameters`, which is now `gonogo.parameters`."""

from gonogo.parameters import between, file, flag, label, one_of, shapes, some_of, unknown
from gonogo.parameters import integer as whole
from gonogo.parameters import integers as wholes

__all__ = ["between", "file", "flag", "label", "one_of", "shapes", "some_of", "unknown", "whole", "wholes"]
