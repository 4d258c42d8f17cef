package counter

// CPU is the page's code for the TSC.
const CPU = 2
