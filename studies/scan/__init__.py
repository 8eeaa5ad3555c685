"""Studies of whole scans, whose results are d′ at each site and not ratings of cases."""
