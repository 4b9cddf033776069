<?php

declare(strict_types=1);

namespace Selvedge\Admin;

use Selvedge\Outbox;
use Selvedge\Settings;

use const Selvedge\PLUGIN_FILE;

/**
 * Tells editors that a purge has not arrived, and how the button that they pressed went.
 */
final class Notices
{
    public static function register(): void
    {
        add_action('all_admin_notices', [self::class, 'show']);
        add_action('enqueue_block_editor_assets', static function (): void {
            $needs = ['wp-api-fetch', 'wp-core-data', 'wp-data', 'wp-notices'];
            wp_enqueue_script('selvedge', plugins_url('editor.js', PLUGIN_FILE), $needs, '0.1.0', true);
        });
    }

    /** The block editor asks this after each save. */
    public static function addRoute(): void
    {
        register_rest_route('selvedge/v1', '/status', [
            'callback' => static fn(): array => ['warning' => self::warning()],
            'permission_callback' => static fn(): bool => current_user_can('edit_posts'),
        ]);
    }

    public static function show(): void
    {
        $result = self::takeResult();
        $warning = current_user_can('edit_posts') && ($result[0] ?? '') !== 'error' ? self::warning() : '';
        foreach (array_filter([$result, $warning ? ['warning', $warning] : null]) as [$kind, $text]) {
            printf('<div class="notice notice-%s"><p>%s</p></div>', esc_attr($kind), esc_html($text));
        }
    }

    /**
     * Keeps the result of a button for the page that comes next.
     *
     * @param string[] $errors
     */
    public static function setResult(array $errors, string $success): void
    {
        $errors = Settings::edges() ? $errors : [__('no edge is set under Settings, Selvedge', 'selvedge')];
        $result = $errors ? ['error', 'Selvedge: ' . implode('; ', $errors)] : ['success', $success];
        set_site_transient('selvedge_result_' . get_current_user_id(), $result, MINUTE_IN_SECONDS);
    }

    /** @return array{string, string}|null Its kind and its text. */
    public static function takeResult(): ?array
    {
        $name = 'selvedge_result_' . get_current_user_id();
        $result = get_site_transient($name);
        $result && delete_site_transient($name);
        return $result ?: null;
    }

    private static function warning(): string
    {
        if (!Settings::edges()) {
            return __('Selvedge purges nothing until its edge is set under Settings, Selvedge.', 'selvedge');
        }
        $errors = array_unique(array_column(Outbox::kept(), 'error'));
        if (!$errors) {
            return '';
        }
        $text = __(
            'Your changes are saved, but visitors may still see old pages. Selvedge will keep trying to purge them.',
            'selvedge'
        );
        // The cause names a private address.
        return current_user_can(SettingsPage::capability()) ? "$text " . implode('; ', $errors) : $text;
    }
}
