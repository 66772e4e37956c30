"""The inference engine: model resolution, batching, decoding and the `Model` API."""
