description: The warehouse's nightly stock file into the shop
steps:
  - source: {connection: inbox, files: stock.csv}
    target: {connection: shop, table: stock}
    fields:
      product_id: {lookup: product, match: {sku: Item}}
      warehouse: Warehouse
      quantity: On hand
    delete: remove
