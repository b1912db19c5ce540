connections:
  erp: {type: sql, url: "sqlite:///erp.db"}
  shop: {type: sql, url: "sqlite:///shop.db"}
  inbox: {type: files, path: inbox}

settings:
  company: 1
