package counter

// CPU is the page's code for CNTVCT.
const CPU = 3
