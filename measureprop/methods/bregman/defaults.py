"""The default parameters of measure propagation. None depends on the scale of the weights."""

MU_TIMES_DEGREE = 0.4  # Large enough that a seed at a hub does not dominate the other seeds.
ALPHA_PER_DEGREE = 0.5  # Couples p_i to q_i, so that paths of even length contribute as well as odd ones.
NU = 5e-4
NU_PER_EDGE_WEIGHT = 0.1  # With a prior per node, ν is this times μ times the mean degree.
