"""The formats of edge files. Each implements `base.EdgeFormat`, and `registry` lists them."""
