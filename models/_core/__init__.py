"""Parameters, random streams, compilation and caches. There is no physics here."""
