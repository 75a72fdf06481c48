"""All that inference needs beside a network: devices, packed weights, the KV cache, traces and CUDA graphs."""
