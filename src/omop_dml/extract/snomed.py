"""Recognising a SNOMED CT code by its form, for vocabularies that do not hold it."""

_SHUFFLE = (1, 5, 7, 6, 2, 8, 3, 0, 9, 4)


def looks_like_snomed(number: int) -> bool:
    """6 to 18 digits, ending in a concept partition (00 or 10) and a Verhoeff check digit."""
    digits = str(number)
    if not (digits.isdigit() and 6 <= len(digits) <= 18 and digits[-3:-1] in ("00", "10")):
        return False
    check = 0
    for position, digit in enumerate(map(int, reversed(digits))):
        for _ in range(position % 8):
            digit = _SHUFFLE[digit]
        # Multiplication in the symmetry group of a pentagon: 0-4 turn it, and 5-9 flip it.
        turn = (check + digit if check < 5 else check - digit) % 5
        check = turn + 5 * ((check < 5) != (digit < 5))
    return check == 0
