"""Inside a trainer process: TRL and PEFT."""
