"""`headrace run --config`: a TOML file in place of flags, which SIGHUP reads again."""
