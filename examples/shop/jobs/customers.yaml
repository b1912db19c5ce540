steps:
  - source: {connection: inbox, files: customers.csv}
    target: {connection: shop, table: customer}
