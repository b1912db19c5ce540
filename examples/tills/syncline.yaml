connections:
  inbox: {type: files, path: inbox}
  crm: {type: sql, url: "sqlite:///crm.db"}
