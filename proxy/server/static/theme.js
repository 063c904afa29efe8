// Light or dark: as the system has it, until the reader chooses.

const KEY = "tailfold-theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

function setTheme(theme) {
  const dark = theme ? theme === "dark" : systemIsDark.matches;
  const toggle = document.querySelector("#theme");
  if (theme) localStorage.setItem(KEY, (document.documentElement.dataset.theme = theme));
  toggle.textContent = dark ? "Light" : "Dark";
  toggle.onclick = () => setTheme(dark ? "light" : "dark");
}

systemIsDark.addEventListener("change", () => setTheme(localStorage.getItem(KEY)));
setTheme(localStorage.getItem(KEY));
