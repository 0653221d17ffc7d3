"""Dependency rules: which elements of an input an output depends on.

A selector is data. `evaluate` applies one backwards from an output, `reverse` finds the outputs
that can have selected an element, and `compose` joins the rules of connected PEs.
"""

from provenance_plugin.rules.language.selectors import Selector, between, last, where

__all__ = ["Selector", "between", "last", "where"]
