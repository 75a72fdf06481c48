"""Each kind of model: its network, how it decodes, its blank format, its defaults and its extra files."""
