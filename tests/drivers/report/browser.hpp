// Opens a report in Chromium.
#pragma once

#include <string>

#include "tests/support/files.hpp"

namespace ewald::testing {

#define EWALD_SKIP_WITHOUT_BROWSER()                                        \
  EWALD_SKIP_UNLESS_FULL();                                                 \
  if (::ewald::testing::run_program({"chromium", "--version"}).status != 0) \
  GTEST_SKIP() << "chromium is not "                                        \
                  "installed"

/// Loads the page and runs the body of a JavaScript function in it, which has `$` and `$$` to find elements. Returns
/// its value as JSON, or else the first error on the page.
inline std::string evaluate_in_browser(std::string html, const std::string& body) {
  html.insert(html.find("<title>"), R"(<script>var fault;
    addEventListener('error', (event) => { fault ??= event.message; });
    addEventListener('securitypolicyviolation', (event) => { fault ??= 'it asked for ' + event.blockedURI; });
    </script>)");
  html.insert(html.rfind("</body>"), R"(<script>addEventListener('load', () => {
    const $ = (what) => document.querySelector(what), $$ = (what) => [...document.querySelectorAll(what)];
    let value;
    try { value = (() => {)" + body + R"(})(); } catch (error) { fault ??= String(error); }
    const answer = JSON.stringify(fault ?? value).replace(/[<>&]/g, (c) => '\\u00' + c.charCodeAt(0).toString(16));
    document.documentElement.replaceChildren(Object.assign(document.createElement('samp'), {textContent: answer}));
    });</script>)");
  const TemporaryFolder folder;
  // Chromium has no sandbox for root, as whom containers run tests. It resolves no name, so it stays off the network.
  const Outcome outcome = run_program({"timeout", "200", "chromium", "--headless", "--no-sandbox", "--disable-gpu",
                                       "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND",
                                       "--window-size=1200,900", "--user-data-dir=" + (folder / "profile").string(),
                                       "--dump-dom", "file://" + folder.write("page.html", html).string()});
  const std::size_t start = outcome.out.find("<samp>"), end = outcome.out.rfind("</samp>");
  return start == std::string::npos ? outcome.err : outcome.out.substr(start + 6, end - start - 6);
}

}  // namespace ewald::testing
