description: Each store's nightly zip of departments, items, customers and sales
filesets: {connection: inbox, each: "store*.zip", archive: archive, failed: failed}
steps:
  - source: {connection: inbox, files: "*hierarchy*.xml", records: Department}
    target: {connection: crm, table: department}
    key: code
    fields: {code: "@code", name: Name}

  - source: {connection: inbox, files: "*items*.xml", records: Item}
    target: {connection: crm, table: item}
    key: sku
    fields:
      sku: "@sku"
      name: Name
      price: "Price[@type='retail']"
      department_id: {lookup: department, match: {code: Department}}

  - source: {connection: inbox, files: "*customers*.xml", records: Customer}
    target: {connection: crm, table: customer}
    key: card
    fields: {card: Card, postcode: Postcode}

  - source: {connection: inbox, files: "*sales*.xml", records: Sale}
    target: {connection: crm, table: sale}
    key: [store, number]
    fields:
      store: ../@store
      number: "@number"
      sold_at: Time
      # A card that was issued today may reach us only with tomorrow's customers.
      customer_id: {lookup: customer, match: {card: Card}, if_missing: defer}
    children:
      - table: sale_line
        rows: {from: Line}
        fields:
          position: "@n"
          item_id: {lookup: item, match: {sku: "@sku"}}
          quantity: Quantity
    repost: {attempts: 3, if_exhausted: load}
