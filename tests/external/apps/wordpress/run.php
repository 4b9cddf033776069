<?php

// Runs its argument as code, with the variables that follow as JSON, and prints what it returns.

declare(strict_types=1);

require __DIR__ . '/load.php';

wp_set_current_user(1);
extract(json_decode($argv[4], true));
echo json_encode(eval($argv[3]));
