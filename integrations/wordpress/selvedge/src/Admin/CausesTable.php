<?php

declare(strict_types=1);

namespace Selvedge\Admin;

use Selvedge\Causes;

/**
 * "What purges most", on the settings page.
 */
final class CausesTable
{
    private const ROWS = 15;

    public static function show(): void
    {
        ['since' => $since, 'causes' => $causes] = Causes::counted();
        printf('<h2>%s</h2>', esc_html__('What purges most', 'selvedge'));
        if (!$causes) {
            printf('<p>%s</p>', esc_html__('No change has purged anything lately.', 'selvedge'));
            return;
        }
        /* translators: 1: a date, 2: the names of filters */
        $text = __('Since %1$s. If something here shows on no page, leave it out with a filter: %2$s.', 'selvedge');
        printf(
            '<p>' . esc_html($text) . '</p>',
            esc_html((string) wp_date(get_option('date_format'), $since)),
            '<code>selvedge_option_purges</code>, <code>selvedge_meta_purges</code>, <code>selvedge_table_purges</code>'
        );
        printf(
            '<table class="widefat striped" style="max-width: 60em"><thead><tr><th scope="col">%s</th>'
                . '<th scope="col">%s</th><th scope="col" style="text-align: end">%s</th></tr></thead><tbody>',
            esc_html__('A change of', 'selvedge'),
            esc_html__('Purged', 'selvedge'),
            esc_html__('Times', 'selvedge')
        );
        foreach (array_slice($causes, 0, self::ROWS) as $cause => ['purges' => $purges, 'all' => $purgedAll]) {
            [$kind, $name] = explode(' ', $cause, 2) + ['', ''];
            printf(
                '<tr><td style="overflow-wrap: anywhere">%s %s</td><td>%s</td><td style="text-align: end">%s</td></tr>',
                esc_html(self::label($kind)),
                $name === '' ? '' : '<code>' . esc_html($name) . '</code>',
                $purgedAll ? esc_html__('All pages', 'selvedge') : esc_html__('The pages that read it', 'selvedge'),
                esc_html(number_format_i18n($purges))
            );
        }
        echo '</tbody></table>';
    }

    private static function label(string $kind): string
    {
        return [
            'option' => __('The option', 'selvedge'),
            'field' => __('The field', 'selvedge'),
            'transient' => __('The transient', 'selvedge'),
            'table' => __('The table', 'selvedge'),
            'post' => __('Posts of the type', 'selvedge'),
            'term' => __('Terms of the taxonomy', 'selvedge'),
            'comment' => __('Comments', 'selvedge'),
            'user' => __('Users', 'selvedge'),
            'action' => __('What fires the action', 'selvedge'),
        ][$kind] ?? __('Something unknown', 'selvedge');
    }
}
