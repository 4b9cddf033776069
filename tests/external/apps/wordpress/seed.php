<?php

// Fills a new site with a year and a half of a small magazine, and prints an application password.

declare(strict_types=1);

require __DIR__ . '/load.php';

wp_set_current_user(1);
$settings = ['posts_per_page' => 8, 'default_pingback_flag' => 0, 'comment_previously_approved' => 0];
$settings += ['disallowed_keys' => 'casino', 'moderation_keys' => 'rude'];
array_map('update_option', array_keys($settings), $settings);
wp_delete_post(1, true);

$authors = [];
foreach (['editor', 'author', 'contributor', 'subscriber'] as $role) {
    // Without an address, WordPress picks an avatar's server at random.
    $login = ['user_login' => $role, 'user_pass' => $argv[3], 'user_email' => "$role@example.com"];
    $authors[] = wp_insert_user($login + ['role' => $role]);
}
$categories = array_map('wp_create_category', ['News', 'Sport', 'Food', 'Travel']);
$categories[] = wp_create_category('Football', $categories[1]);
$add = static fn(string $type, string $title, array $more = []): int => wp_insert_post(
    $more + ['post_type' => $type, 'post_title' => $title, 'post_status' => 'publish', 'post_content' => "On $title."]
);
$pattern = $add('wp_block', 'Appeal');
$posts = [];
for ($number = 0; $number < 36; $number++) {
    $posts[] = $add('post', "Story $number", [
        'post_date' => gmdate('Y-m-d H:i:s', strtotime('2024-01-10') + $number * 15 * DAY_IN_SECONDS),
        'post_author' => $authors[$number % 3],
        'post_category' => [$categories[$number % 5]],
        'tags_input' => ['topic-' . $number % 6],
        'post_content' => "<p>Text $number.</p>" . ($number % 12 ? '' : "<!-- wp:block {\"ref\":$pattern} /-->"),
        'meta_input' => ['rating' => $number % 5],
    ]);
}
foreach ([2, 9, 16, 23, 30, 33] as $number) {
    $comment = ['comment_post_ID' => $posts[$number], 'comment_author_email' => "$number@example.com"];
    wp_insert_comment($comment + ['comment_content' => 'Yes.', 'comment_date' => get_post($posts[$number])->post_date]);
}
foreach (['Mug', 'Shirt', 'Cap'] as $day => $name) {
    $meta = ['_stock_status' => 'instock', '_price' => 20];
    $add('product', $name, ['meta_input' => $meta, 'post_date' => '2024-01-1' . $day]);
}
$about = $add('page', 'About', ['post_content' => "[quote id=$posts[1]]"]);
$pages = [$about, $add('page', 'Team', ['post_parent' => $about]), $add('page', 'Contact')];
$add('page', 'Best', ['post_content' => '[best]']);
$add('page', 'Shop', ['post_content' => '[shop]']);
$add('page', 'Basket', ['post_content' => '[basket]']);
$add('page', 'Figures', ['post_content' => '[figures]']);
foreach (['id', 'slug', 'post'] as $way) {
    $add('page', "Count by $way", ['post_content' => "[counts by=$way]"]);
}
$add('page', 'Index', ['post_content' => '<!-- wp:tag-cloud /--><!-- wp:categories {"showPostCounts":true} /-->'
    . '<!-- wp:archives {"showPostCounts":true} /--><!-- wp:latest-posts {"order":"asc","orderBy":"title"} /-->'
    . '<!-- wp:latest-posts {"displayPostContent":true,"displayPostContentRadio":"full_post"} /-->']);

$menu = wp_create_nav_menu('Main');
foreach ($pages as $page) {
    $item = ['menu-item-object-id' => $page, 'menu-item-object' => 'page', 'menu-item-type' => 'post_type'];
    wp_update_nav_menu_item($menu, 0, $item + ['menu-item-status' => 'publish']);
}
set_theme_mod('nav_menu_locations', ['primary' => $menu]);
// WordPress's default widgets: search, recent posts and comments, archives and categories.
update_option('sidebars_widgets', ['sidebar-1' => ['block-2', 'block-3', 'block-4', 'block-5', 'block-6']]);

echo json_encode(WP_Application_Passwords::create_new_application_password(1, ['name' => 'tests'])[0]);
