"""Pictures of values over time: rasters of spikes, traces, and heat maps."""
