"""Sources and targets, behind two protocols and a lazy registry."""
