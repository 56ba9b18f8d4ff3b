"""Tucker decompositions of arrays that are read a block at a time."""
