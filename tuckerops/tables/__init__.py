"""The one reader of every command: a file as people save it, to columns and trajectories.

`rows` splits a file into cells, `header` and `layout` find the table in them, `cells` and `dates`
read values, and `Table` hands out columns. `timeline` gives each row its time and trajectory.
Where a file can be read in two ways, each refuses and names the option that settles it.
"""

from tuckerops.tables.table import FileFormat, Table, read_table
from tuckerops.tables.timeline import Roles
from tuckerops.tables.trajectories import Trajectories, read_trajectories

__all__ = ["FileFormat", "Roles", "Table", "Trajectories", "read_table", "read_trajectories"]
