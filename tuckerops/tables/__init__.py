"""The one reader of every command: a file as people save it, to named and typed columns.

`rows` splits a file into cells, `layout` finds the header, `cells` and `dates` read values, and
`Table` hands out columns. Where a file can be read in two ways, each refuses and names the option
that settles it.
"""

from tuckerops.tables.table import FileFormat, Table, read_table

__all__ = ["FileFormat", "Table", "read_table"]
