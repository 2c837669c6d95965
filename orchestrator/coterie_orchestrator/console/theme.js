// Not a module, so that it runs before the first paint and the page never flashes.
document.documentElement.dataset.theme = localStorage.getItem("coterie.theme") ?? "";
