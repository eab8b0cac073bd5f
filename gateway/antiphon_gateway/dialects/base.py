"""What every dialect has."""

NORMAL, REFUSED, INTERNAL_ERROR, TRY_LATER = 1000, 1008, 1011, 1013  # close codes
