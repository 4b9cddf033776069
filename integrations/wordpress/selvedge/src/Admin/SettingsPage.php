<?php

declare(strict_types=1);

namespace Selvedge\Admin;

use Selvedge\Edge;
use Selvedge\Outbox;
use Selvedge\Read\ObjectCache;
use Selvedge\Settings;

use const Selvedge\PLUGIN_FILE;

/**
 * Settings, Selvedge. In a network it is in the network's admin, since all sites share the edge.
 */
final class SettingsPage
{
    public static function capability(): string
    {
        return is_multisite() ? 'manage_network_options' : 'manage_options';
    }

    public static function register(): void
    {
        $parent = is_multisite() ? 'settings.php' : 'options-general.php';
        add_action(is_multisite() ? 'network_admin_menu' : 'admin_menu', static function () use ($parent): void {
            add_submenu_page($parent, 'Selvedge', 'Selvedge', self::capability(), 'selvedge', [self::class, 'show']);
        });
        $links = (is_multisite() ? 'network_admin_' : '') . 'plugin_action_links_' . plugin_basename(PLUGIN_FILE);
        add_filter($links, static function (array $links) use ($parent): array {
            $url = network_admin_url("$parent?page=selvedge");
            return [sprintf('<a href="%s">%s</a>', esc_url($url), esc_html__('Settings', 'selvedge'))] + $links;
        });
        add_action('admin_post_selvedge_save', [self::class, 'save']);
        add_action('admin_post_selvedge_test', [self::class, 'test']);
    }

    public static function save(): void
    {
        Toolbar::authorise('selvedge_save', self::capability());
        $typed = static fn(string $name): ?string =>
            is_string($_POST[$name] ?? null) ? trim(wp_unslash($_POST[$name])) : null;
        $saved = [
            'url' => $typed('url') ?? Settings::saved('url'),
            // The token is never sent to the browser, so an empty field keeps it.
            'token' => $typed('token') ?: Settings::saved('token'),
        ];
        update_site_option(Settings::OPTION, $saved);
        Toolbar::finish(self::errors(), __('Saved. The edge accepts purges for this site.', 'selvedge'));
    }

    public static function test(): void
    {
        Toolbar::authorise('selvedge_test', self::capability());
        Toolbar::finish(self::errors(), __('The edge accepts purges for this site.', 'selvedge'));
    }

    public static function show(): void
    {
        echo '<div class="wrap"><h1>Selvedge</h1>';
        if (!ObjectCache::canWatch()) {
            $text = __('With this object cache, Selvedge cannot see what a page loads. Every change purges all pages.', 'selvedge'); // phpcs:ignore Generic.Files.LineLength
            printf('<div class="notice notice-info"><p>%s</p></div>', esc_html($text));
        }
        self::openForm('selvedge_save');
        echo '<table class="form-table" role="presentation">';
        self::field(
            'url',
            __('Admin API', 'selvedge'),
            sprintf('type="text" value="%s" placeholder="http://127.0.0.1:8081"', esc_attr(Settings::url())),
            __('The edge’s admin port. Separate several edges with commas; of a cluster, name one node.', 'selvedge')
        );
        self::field(
            'token',
            __('Token', 'selvedge'),
            sprintf('type="password" autocomplete="new-password" placeholder="%s"', Settings::token() ? '••••••' : ''),
            __('A site token, or the admin token. Leave it empty to keep the one that is saved.', 'selvedge')
        );
        echo '</table>';
        defined('SELVEDGE_URL') && defined('SELVEDGE_TOKEN') || submit_button();
        echo '</form>';

        self::openForm('selvedge_test');
        submit_button(__('Test the connection', 'selvedge'), 'secondary', 'test');
        printf('</form><h2>%s</h2>', esc_html__('Purge', 'selvedge'));
        printf('<p>%s</p>', esc_html__('Edits purge their pages by themselves. These are for the rest.', 'selvedge'));
        self::openForm('selvedge_purge_page');
        printf(
            '<p><input name="path" type="text" class="regular-text" placeholder="/about/" required aria-label="%s"> ',
            esc_attr__('Path of the page', 'selvedge')
        );
        submit_button(__('Purge this page', 'selvedge'), 'secondary', 'page', false);
        echo '</p></form>';
        self::openForm('selvedge_purge_site');
        submit_button(is_multisite() ? __('Purge every site', 'selvedge') : __('Purge the site', 'selvedge'), 'secondary', 'network'); // phpcs:ignore Generic.Files.LineLength
        echo '</form>';
        CausesTable::show();
        echo '</div>';
    }

    /** @return string[] */
    private static function errors(): array
    {
        $errors = [];
        foreach (Settings::edges() as $edge) {
            // A purge is all that a site token may do. A full URL also shows whether the edge serves this host.
            $error = Edge::purge($edge, ['urls' => [home_url('/selvedge-connection-test')]]);
            $error && $errors[] = $error->get_error_message();
        }
        return $errors ?: Outbox::send([]);
    }

    private static function openForm(string $action): void
    {
        printf('<form method="post" action="%s">', esc_url(admin_url('admin-post.php')));
        $hidden = '<input type="hidden" name="%s" value="%s">';
        printf($hidden . $hidden, 'action', esc_attr($action), '_wpnonce', esc_attr(wp_create_nonce($action)));
        wp_referer_field();
    }

    private static function field(string $name, string $label, string $attributes, string $help): void
    {
        $constant = 'SELVEDGE_' . strtoupper($name);
        printf(
            '<tr><th scope="row"><label for="%1$s">%2$s</label></th>'
                . '<td><input id="%1$s" name="%1$s" class="regular-text" %3$s%4$s>'
                . '<p class="description">%5$s</p></td></tr>',
            esc_attr($name),
            esc_html($label),
            $attributes,
            defined($constant) ? ' disabled' : '',
            /* translators: the name of a constant */
            esc_html(defined($constant) ? sprintf(__('Set by %s in wp-config.php.', 'selvedge'), $constant) : $help)
        );
    }
}
