<?php

// Records all that PHP was given in the file that X-Report names, and answers as the query asks.

declare(strict_types=1);

$seen = [
    'server' => $_SERVER,
    'get' => $_GET,
    'post' => $_POST,
    'cookies' => $_COOKIE,
    'files' => array_map(fn(array $file): array => [$file['name'], sha1_file($file['tmp_name'])], $_FILES),
    'body' => sha1(file_get_contents('php://input')),
];
if (isset($_SERVER['HTTP_X_REPORT'])) {
    file_put_contents(getenv('REPORTS') . "/$_SERVER[HTTP_X_REPORT]", json_encode($seen, JSON_INVALID_UTF8_SUBSTITUTE));
}

foreach ($_GET['header'] ?? [] as $line) {
    header($line, false);
}
if (isset($_GET['status'])) {
    http_response_code((int) $_GET['status']);
}
if (isset($_GET['warn'])) {
    error_log($_GET['warn']);
}
for ($piece = 0; $piece < ($_GET['pieces'] ?? 1); $piece++) {
    echo str_repeat("$piece.", (int) ($_GET['size'] ?? 2));
    flush();
}
if (isset($_GET['finish'])) {
    fastcgi_finish_request();
    echo 'never sent';
}
if (isset($_GET['crash'])) {
    posix_kill(getmypid(), 9);
}
