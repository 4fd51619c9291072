"""How many tokens each dataset gives to a mix."""

from __future__ import annotations

import math
from fractions import Fraction

from tokenbeam.core.manifest import Ingredient
from tokenbeam.errors import UsageError


def shares_of(
    ingredients: list[Ingredient], weights: list[Fraction], budget: int | None, max_epochs: Fraction
) -> list[int]:
    """Without a budget, the largest shares that repeat no dataset more than `max_epochs`."""
    most = [one.available_tokens * max_epochs for one in ingredients]
    largest = min(tokens / weight for tokens, weight in zip(most, weights))
    shares = [math.floor((budget or largest) * weight) for weight in weights]
    for one, share, tokens in zip(ingredients, shares, most):
        if share > tokens:
            epochs = math.ceil(100 * share / one.available_tokens) / 100
            raise UsageError(
                f"{one.name} has {one.available_tokens:,} tokens, and its share of the budget is "
                f"{share:,}. Allow repeats with --max-epochs {epochs}, or lower --max-tokens to "
                f"{math.floor(largest):,}."
            )
    return shares
