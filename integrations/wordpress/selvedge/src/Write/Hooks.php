<?php

declare(strict_types=1);

namespace Selvedge\Write;

use Selvedge\Outbox;
use Selvedge\Tags;
use WP_Comment;
use WP_Post;
use WP_Term;

/**
 * Listens for writes. Each method is named in ACTIONS, and takes the arguments of its action.
 */
final class Hooks
{
    private const ACTIONS = [
        'beforePost' => ['pre_post_update', 'before_delete_post', 'delete_attachment'],
        'postCleaned' => ['clean_post_cache'],
        'postInserted' => ['wp_insert_post'],
        'attachmentAdded' => ['add_attachment'],
        'attached' => ['wp_media_attach_action'],
        'postRecounted' => ['wp_update_comment_count'],
        'postSaved' => ['wp_after_insert_post'],
        'file' => ['delete_attachment'],
        'postMeta' => ['added_post_meta', 'updated_post_meta', 'delete_post_meta'],
        'postTerms' => ['added_term_relationship', 'deleted_term_relationships'],
        'termRecount' => ['edit_term_taxonomy'],
        'term' => ['created_term', 'edit_terms', 'edited_term', 'pre_delete_term'],
        'termMeta' => ['added_term_meta', 'updated_term_meta', 'deleted_term_meta'],
        'comment' => ['wp_insert_comment', 'delete_comment'],
        'commentEdit' => ['wp_update_comment_data'],
        'commentText' => ['edit_comment'],
        'commentStatus' => ['transition_comment_status'],
        'commentMeta' => ['added_comment_meta', 'updated_comment_meta', 'deleted_comment_meta'],
        'user' => ['clean_user_cache', 'deleted_user'],
        'userMeta' => ['added_user_meta', 'updated_user_meta', 'deleted_user_meta'],
        'option' => ['added_option', 'updated_option', 'deleted_option'],
        'sticky' => ['update_option_sticky_posts', 'add_option_sticky_posts'],
        'networkOption' => ['update_site_option'],
        'blog' => ['wp_update_site', 'wp_delete_site', 'wp_insert_site'],
        'site' => ['switch_theme', 'customize_save_after', 'add_link', 'edit_link', 'deleted_link',
            'woocommerce_settings_saved'],
        'everything' => ['upgrader_process_complete', 'activated_plugin', 'deactivated_plugin'],
        'fileEdit' => ['load-theme-editor.php', 'load-plugin-editor.php', 'wp_ajax_edit-theme-plugin-file'],
        'products' => [
            'woocommerce_product_set_stock', 'woocommerce_variation_set_stock', 'woocommerce_product_set_stock_status',
            'woocommerce_variation_set_stock_status', 'woocommerce_update_product',
            'woocommerce_update_product_variation', 'wc_after_products_starting_sales',
            'wc_after_products_ending_sales',
        ],
        'own' => ['selvedge_purge'],
    ];

    private Changes $changes;

    public static function register(): void
    {
        $self = new self();
        $changes = $self->changes = new Changes();
        foreach (self::ACTIONS as $method => $actions) {
            $listener = static function (...$arguments) use ($self, $method) {
                // Plugins fire these actions too, with arguments of their own. That must not break a save.
                try {
                    $self->$method(...$arguments);
                } catch (\Throwable $error) {
                    $self->changes->site();
                }
                // One of them is a filter.
                return $arguments[0] ?? null;
            };
            foreach ($actions as $action) {
                // WordPress's own handler of a file edit ends the request.
                add_action($action, $listener, $method === 'fileEdit' ? 0 : 10, 3);
            }
        }
        // First before WordPress ends the response, and again for what other plugins write at shutdown.
        add_action('shutdown', static fn() => $changes->send(is_admin() || wp_doing_cron()), 0);
        add_action('shutdown', static fn() => $changes->send(), PHP_INT_MAX);
        add_action(Outbox::RETRY_EVENT, static fn() => PHP_SAPI === 'cli' && $changes->send(true));
    }

    private function beforePost($id): void
    {
        $this->changes->post((int) $id)->remember(get_post($id))->isExplained = true;
    }

    /** `$post` is the cached copy, and so usually the row as it was before the write. */
    private function postCleaned($id, WP_Post $post): void
    {
        $this->changes->post((int) $id)->remember($post)->wasCleaned = true;
    }

    private function postInserted($id, $post, $isUpdate): void
    {
        $isUpdate || $this->attachmentAdded($id);
    }

    private function attachmentAdded($id): void
    {
        $change = $this->changes->post((int) $id);
        [$change->before, $change->hasBefore, $change->isExplained] = [null, true, true];
    }

    /** The Media Library sets an upload's parent by SQL. */
    private function attached($action, $id, $parent): void
    {
        $this->changes->tag("post-$id", "link-$id", "under-$parent", 'attachment.post_parent', 'write-attachment');
    }

    private function postRecounted($id): void
    {
        $this->changes->post((int) $id)->isExplained = true;
    }

    private function postSaved($id, WP_Post $post): void
    {
        if ($post->post_type === 'wp_global_styles') {
            // WordPress 6.1 keeps the old styles for a minute, in which the edge would fetch them again.
            delete_transient('global_styles_' . get_stylesheet());
        }
        $this->changes->sendIfLong();
    }

    /** An upload is not served by PHP, so it has no tags. The prefix covers its other sizes too. */
    private function file($id): void
    {
        $path = (string) wp_parse_url((string) wp_get_attachment_url($id), PHP_URL_PATH);
        $stem = preg_replace('/(-scaled|-rotated)?(-e\d{13})?\.\w+$/', '', $path, 1, $isFile);
        $isFile && $this->changes->prefix(str_replace('*', '%2A', $stem));
    }

    private function postMeta($metaIds, $id, $key): void
    {
        global $wpdb;
        $ids = [$id];
        if ((int) $id <= 0) {
            // A key can be deleted from all posts at once.
            $rows = implode(',', wp_parse_id_list($metaIds));
            $ids = $wpdb->get_col("SELECT post_id FROM $wpdb->postmeta WHERE meta_id IN ($rows)");
        }
        foreach (Relevance::postMeta((string) $key) ? $ids : [] as $id) {
            $this->changes->post((int) $id)->metaKeys[$key] = true;
        }
    }

    private function postTerms($id, $termTaxonomyIds): void
    {
        array_push($this->changes->post((int) $id)->terms, ...wp_parse_id_list((array) $termTaxonomyIds));
    }

    private function termRecount($termTaxonomyId): void
    {
        $this->changes->beforeRecount((int) $termTaxonomyId);
    }

    /** It is called both before and after an edit, for the old slug and parent and for the new. */
    private function term($id): void
    {
        $term = get_term((int) $id);
        if ($term instanceof WP_Term) {
            $this->changes->tag("term-$id", "termlink-$id", "terms-$term->taxonomy", 'terms-any');
            $this->changes->tag(Tags::slug($term->slug), "in-$term->term_taxonomy_id");
            // A category's list includes the posts of the categories below it.
            foreach (array_map('get_term', get_ancestors($term->term_id, $term->taxonomy, 'taxonomy')) as $above) {
                $above instanceof WP_Term && $this->changes->tag("in-$above->term_taxonomy_id");
            }
            // Deleting a term gives its children another parent.
            foreach (doing_action('pre_delete_term') ? get_term_children($id, $term->taxonomy) : [] as $below) {
                $this->changes->tag("term-$below", "termlink-$below");
            }
        }
    }

    private function termMeta($metaIds, $id): void
    {
        (int) $id > 0 ? $this->term($id) : $this->changes->site();
    }

    /** Spam and comments that await approval are on no page, and must not cost hits. */
    private function comment($id): void
    {
        $comment = get_comment($id);
        $comment && $comment->comment_approved === '1' && $this->commentStatus('approved', '', $comment);
    }

    private function commentStatus($new, $old, WP_Comment $comment): void
    {
        if ($new === 'approved' || $old === 'approved') {
            $this->changes->tag('comments', "comments-$comment->comment_post_ID");
        }
    }

    /** Only a new date or post moves a comment in the lists that do not show it yet. */
    private function commentEdit(array $new, array $old): void
    {
        if ($new['comment_date'] !== $old['comment_date'] || $new['comment_post_ID'] != $old['comment_post_ID']) {
            $this->comment($old['comment_ID']);
        }
    }

    private function commentText($id): void
    {
        $comment = get_comment($id);
        $comment && $comment->comment_approved === '1' && $this->changes->tag("comments-$comment->comment_post_ID");
    }

    private function commentMeta($metaIds, $id): void
    {
        $this->commentText($id);
    }

    private function user($id): void
    {
        $this->changes->sharedTag('user-' . (int) $id, 'users');
    }

    private function userMeta($metaIds, $id, $key): void
    {
        Relevance::userMeta((string) $key) && $this->user($id);
    }

    private function option($name): void
    {
        Relevance::option((string) $name) && $this->changes->site();
    }

    /** Adding the option passes its name in place of an old list. */
    private function sticky($old, $new): void
    {
        [$old, $new] = [is_array($old) ? $old : [], (array) $new];
        foreach (array_merge(array_diff($old, $new), array_diff($new, $old)) as $id) {
            $this->changes->tag('sticky', "post-$id", "link-$id");
        }
    }

    private function networkOption($name): void
    {
        in_array($name, ['site_name', 'WPLANG', \Selvedge\Settings::OPTION], true) && $this->everything();
    }

    /** Every save of a post updates its site's `last_updated`, which changes no page. */
    private function blog(\WP_Site $site, $old = null): void
    {
        $ignored = ['last_updated' => ''];
        if (!$old instanceof \WP_Site || $ignored + $site->to_array() != $ignored + $old->to_array()) {
            $this->changes->sharedTag(Tags::blog((int) $site->blog_id));
        }
    }

    private function site(): void
    {
        $this->changes->site();
    }

    /** This plugin's own activation counts too, since the pages that were stored before it have no other tag. */
    private function everything(): void
    {
        $this->changes->sharedTag(Tags::ALL);
    }

    /** WordPress has no action for a file that its editors have saved. */
    private function fileEdit(): void
    {
        isset($_POST['newcontent']) && current_user_can('edit_themes') && $this->everything();
    }

    /** WooCommerce writes stock by SQL. Its actions pass a product, an id or a list of ids. */
    private function products($products): void
    {
        foreach (is_array($products) ? $products : [$products] as $product) {
            $id = (int) (is_object($product) ? $product->get_id() : $product);
            foreach (array_filter([$id, (int) wp_get_post_parent_id($id)]) as $changed) {
                $keys = ['_stock', '_stock_status', '_price', '_sale_price'];
                $this->changes->post($changed)->metaKeys += array_fill_keys($keys, true);
            }
        }
    }

    private function own($tags): void
    {
        $this->changes->sharedTag(...array_map('rawurlencode', array_map('strval', array_values((array) $tags))));
    }
}
