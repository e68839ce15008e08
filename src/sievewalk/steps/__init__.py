"""The steps that users name. Each joins samplers to their blocks, first tuning and adapters."""
