//! Serves the portal's HTML, scripts and styles, which are embedded in the binary.

use std::sync::LazyLock;

use hyper::HeaderMap;

use super::http::{self, Finish, Response};

macro_rules! embed {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../../web/static/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embed!(
    "index.html" "icon.svg" "theme.css" "layout.css" "widgets.css" "pages.css"
    "app.js" "chart.js" "dom.js" "format.js" "icons.js" "maintenance.js" "server.js" "shell.js" "theme.js"
    "widgets.js"
    "pages/apps.js" "pages/checks.js" "pages/editor.js" "pages/files.js" "pages/job.js" "pages/jobs.js"
    "pages/login.js" "pages/logs.js" "pages/node.js" "pages/node-map.js" "pages/overview.js" "pages/report.js"
    "pages/submit.js" "pages/terminal.js"
    "vendor/LICENSE" "vendor/addon-fit.mjs" "vendor/xterm.css" "vendor/xterm.mjs"
);

static TAG: LazyLock<String> = LazyLock::new(|| {
    let all = String::from_iter(FILES.iter().map(|(_, text)| *text));
    format!("\"{:.16}\"", host::disk::digest(all.as_bytes()))
});

/// Any path outside `/static` is a page, and the script draws it.
pub fn serve(path: &str, headers: &HeaderMap) -> Option<Response> {
    let wanted = path.strip_prefix("/static/").unwrap_or("index.html");
    let (name, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let kind = match name.rsplit('.').next()? {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "js" | "mjs" => "text/javascript; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    let response = match http::text(headers, "if-none-match") == Some(&TAG) {
        true => http::respond(kind, "").status_of(304),
        false => http::respond(kind, *text),
    };
    Some(
        response
            .with("etag", &TAG)
            .with("cache-control", "no-cache"),
    )
}
