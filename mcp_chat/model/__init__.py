"""Model endpoints. History is stored in a provider-neutral form, which each API format renders."""
