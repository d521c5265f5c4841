"""The built-in model: llama.cpp in a child process, exposed as an ordinary endpoint."""
