<?php

// Prints the URLs of everything that the site has, or has scheduled.

declare(strict_types=1);

require __DIR__ . '/load.php';

$paths = [
    '/', '/page/2/', '/page/5/', '/page/6/', '/feed/', '/feed/atom/', '/comments/feed/', '/category/sport/feed/',
    '/2024/', '/2024/03/', '/2025/06/', '/wp-sitemap.xml', '/wp-sitemap-posts-post-1.xml',
    '/wp-sitemap-posts-page-1.xml', '/wp-sitemap-taxonomies-category-1.xml', '/wp-sitemap-users-1.xml',
    '/wp-json/wp/v2/posts', '/wp-json/wp/v2/posts?orderby=modified', '/wp-json/wp/v2/categories',
    '/wp-json/wp/v2/comments', '/wp-json/wp/v2/users', '/wp-json/wp/v2/media', '/story-9/feed/', '/coming-soon/',
];
$urls = array_map('home_url', $paths);
$types = ['post', 'page', 'product'];
foreach (get_posts(['post_type' => $types, 'numberposts' => -1, 'orderby' => 'ID', 'order' => 'ASC']) as $post) {
    $urls[] = get_permalink($post);
    if ($post->post_type === 'post' && $post->ID % 12 === 0) {
        array_push($urls, rest_url("wp/v2/posts/$post->ID"), home_url("/?p=$post->ID"));
    }
}
foreach (get_terms(['taxonomy' => ['category', 'post_tag'], 'hide_empty' => false]) as $term) {
    $urls[] = get_term_link($term);
}
$urls[] = rest_url('wp/v2/categories/2');
foreach (get_users(['role__not_in' => ['subscriber']]) as $user) {
    $urls[] = get_author_posts_url($user->ID);
}
foreach (get_posts(['post_type' => 'attachment', 'numberposts' => -1]) as $file) {
    $urls[] = wp_get_attachment_url($file->ID);
}
echo json_encode(array_map('wp_make_link_relative', $urls));
