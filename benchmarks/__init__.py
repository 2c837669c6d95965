"""Speed and quality benchmarks of Coterie and peer frameworks."""
