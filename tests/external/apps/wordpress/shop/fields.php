<?php

// Fields as Advanced Custom Fields keeps them, and a form as Contact Form 7 does.

declare(strict_types=1);

add_action('init', static function (): void {
    register_post_type('form');
    // Every query for public posts then names this status too.
    register_post_status('field-disabled', ['public' => true]);
});

add_shortcode('fields', static fn(): string => implode(' ', [
    get_post_meta(get_the_ID(), 'hours', true),
    get_option('options_phone'),
    get_user_meta(2, 'motto', true),
    get_term_meta(2, 'colour', true),
]));

add_shortcode('form', static fn(array $given): string => get_post_meta((int) $given['id'], '_form', true));

add_action('wp_loaded', static function (): void {
    if (isset($_POST['message'])) {
        $GLOBALS['wpdb']->insert('wp_store_log', ['message' => $_POST['message']]);
        update_option('form_messages', (int) get_option('form_messages') + 1);
        exit;
    }
});
