"""The code that protoc generates from the daemon's API, for calls that the package does not wrap."""
