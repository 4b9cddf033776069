<?php

// A page that may not be stored. Its body is in the file that the path's first folder names.

header('Cache-Control: private');
echo file_get_contents(__DIR__ . '/' . explode('/', $_SERVER['REQUEST_URI'])[1] . '.body');
