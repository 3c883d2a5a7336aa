module weir/quotaheaders

go 1.19
