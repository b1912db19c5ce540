description: Vendors, categories and items from the ERP into the shop
parameters:
  item: {type: text, prompt: Refresh only this item}
steps:
  - name: vendors
    source: {connection: erp, table: vendors}
    target: {connection: shop, table: vendor}
    key: [number]
    fields: {number: vendor_no, name: name}

  - name: categories
    source: {connection: erp, table: item_groups}
    target: {connection: shop, table: category}
    key: [code]
    fields:
      code: group_code
      name: descr
      parent_id: {lookup: category, match: {code: parent_code}}

  - name: products
    source:
      connection: erp
      select: item_no, descr, descr_de, list_price, cost, vendor_no, groups, launched
      from: items
      where: company = :company and status = 'A'
      narrow: {item: "item_no = :item"}
    target: {connection: shop, table: product}
    key: [sku]
    fields:
      sku: item_no
      title: {from: descr, overwrite: never}  # the shop's editors own it once it is there
      price: {from: list_price, check: {min: 0.01, max_change: 50%}}
      margin: {expr: list_price - cost}
      launched_on: {from: launched, date_format: jde_julian}
      vendor_id: {lookup: vendor, match: {number: vendor_no}}
    children:
      - table: product_category
        rows: {from: groups, split: ","}
        fields: {category_id: {lookup: category, match: {code: groups}}}
      - table: product_text
        rows: {from: descr_de}
        fields: {language: {value: de}, title: descr_de}
    delete: {set: {active: false}, restore: {active: true}}
