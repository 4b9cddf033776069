<?php

declare(strict_types=1);

namespace Selvedge\Read;

use ReflectionFunction;

/**
 * Tells from the call stack how much of a post or term will be used. Menus and sidebars load whole posts to
 * show their titles, so without this one edit of a text would purge every page.
 */
final class Callers
{
    public const NOTHING = 0;
    /** Everything except a post's text, time of change and number of comments, or a term's number of posts. */
    public const LINKS = 1;
    public const EVERYTHING = 2;

    private const DEPTH = 18;

    private const LINK_FUNCTIONS = [
        'get_permalink', 'get_the_title', 'get_page_uri', 'get_page_link', 'get_post_ancestors', 'get_post_status',
        'get_post_type', 'get_the_date', 'get_post_class', 'get_body_class', 'get_privacy_policy_url',
        'get_adjacent_post_link', 'has_post_thumbnail', 'get_post_thumbnail_id', 'post_password_required',
        'wp_get_nav_menu_items', 'get_term_link', 'get_the_term_list', 'get_the_category_list',
        'get_the_category_rss', 'has_term', 'wp_list_categories', 'wp_dropdown_categories',
        'WP_Tax_Query::transform_query', 'WP_Widget_Recent_Posts::widget', 'WP_Widget_Recent_Comments::widget',
        'WP_Widget_Pages::widget', 'render_block_core_page_list', 'render_block_core_latest_posts',
        'render_block_core_latest_comments', 'render_block_core_navigation_link', 'render_block_core_post_title',
        'render_block_core_post_terms', 'render_block_core_post_template',
        'WP_Navigation_Block_Renderer::has_submenus',
    ];

    /** What they load is asked for again if it is used. */
    private const PRELOADING_FUNCTIONS = ['update_object_term_cache', 'wp_queue_posts_for_term_meta_lazyload'];

    /** The blocks that a query loop may hold and still show only links. */
    private const LINK_BLOCKS = [
        'core/post-template', 'core/group', 'core/columns', 'core/column', 'core/spacer', 'core/separator',
        'core/post-title', 'core/post-date', 'core/post-terms',
    ];

    /** @var array<string, int> What each of WordPress's own functions uses of what it loads. */
    private array $uses;
    private string $core;

    public function __construct()
    {
        $this->uses = array_fill_keys(self::LINK_FUNCTIONS, self::LINKS)
            + array_fill_keys(self::PRELOADING_FUNCTIONS, self::NOTHING);
        // ABSPATH may lead through a symbolic link, and the stack's paths do not.
        $this->core = dirname((string) (new ReflectionFunction('get_post'))->getFileName());
        add_filter('render_block_data', [$this, 'beforeBlock'], PHP_INT_MAX);
    }

    public function useOnlyLinks(): bool
    {
        return $this->use() !== self::EVERYTHING;
    }

    /** A load counts as partial only if nothing but WordPress's own code lies between it and a listed function. */
    public function use(): int
    {
        foreach (debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS, self::DEPTH) as $frame) {
            $name = isset($frame['class']) ? "{$frame['class']}::{$frame['function']}" : $frame['function'];
            if (isset($this->uses[$name])) {
                return $this->uses[$name];
            }
            // A plugin's object cache is called from a file of the plugin's.
            $file = $frame['file'] ?? $this->core;
            if (strpos($file, $this->core) !== 0 && strpos($frame['class'] ?? '', __NAMESPACE__) !== 0) {
                break;
            }
        }
        return self::EVERYTHING;
    }

    /** @param string[] $names */
    public function includes(array $names): bool
    {
        return (bool) array_intersect($this->names(), $names);
    }

    /** The function that called `$name`. */
    public function of(string $name): string
    {
        $names = $this->names();
        $position = array_search($name, $names, true);
        return $position === false ? '' : $names[$position + 1] ?? '';
    }

    /** Whether the SQL that is being sent was written by WordPress itself. */
    public function isCoresSql(): bool
    {
        $file = '';
        foreach (debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS, 9) as $frame) {
            $file = is_a($frame['class'] ?? '', 'wpdb', true) ? $frame['file'] ?? '' : $file;
        }
        return strpos($file, $this->core) === 0;
    }

    /**
     * Two blocks show only links unless they are set to show more.
     *
     * @return mixed The block, unchanged.
     */
    public function beforeBlock($block)
    {
        $name = $block['blockName'] ?? '';
        if ($name === 'core/latest-posts' && !empty($block['attrs']['displayPostContent'])) {
            unset($this->uses['render_block_core_latest_posts']);
        } elseif ($name === 'core/post-template' && !self::showsOnlyLinks($block)) {
            unset($this->uses['render_block_core_post_template']);
        }
        return $block;
    }

    private static function showsOnlyLinks(array $block): bool
    {
        $inner = $block['innerBlocks'] ?? [];
        return in_array($block['blockName'] ?? '', self::LINK_BLOCKS, true)
            && ($block['attrs']['displayType'] ?? '') !== 'modified'
            && !isset($block['attrs']['metadata']['bindings'])
            && array_filter($inner, [self::class, 'showsOnlyLinks']) === $inner;
    }

    /** @return string[] */
    private function names(): array
    {
        $names = [];
        foreach (debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS, self::DEPTH) as $frame) {
            $names[] = isset($frame['class']) ? "{$frame['class']}::{$frame['function']}" : $frame['function'];
        }
        return $names;
    }
}
