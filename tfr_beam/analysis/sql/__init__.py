"""SQL expressions over one record at a time: `where=` and `select=`."""
