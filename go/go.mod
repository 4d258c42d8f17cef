module unisono

go 1.19
