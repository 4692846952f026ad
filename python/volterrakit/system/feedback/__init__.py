"""The state-space stage, which takes the place of the filters and the readout."""
