"""Every path on synthetic inputs that nothing was tuned to, beside a peer or a floor."""
