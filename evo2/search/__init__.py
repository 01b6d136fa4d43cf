"""The tree of variants, the two roles that grow it, and the choice of a winner."""
