"""Prints the rows of a DuckDB query as JSON."""
import json
import sys

import duckdb

duckdb.sql("SET autoinstall_known_extensions = false")
print(json.dumps(duckdb.sql(sys.argv[1]).fetchall(), default=str))
